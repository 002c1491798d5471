# GTSRB's 43 German traffic signs. Downloads to `path`, or ~/.cache/robench.
defaults: [shared/published@_here_, _self_]
name: gtsrb

spec:
  reader: robench.data.standard:open_gtsrb
  torchvision: GTSRB
  download_by_split: true
  places: [gtsrb, ""]
  splits:
    test: [GTSRB/Final_Test/Images, GT-final_test.csv]
    train: [GTSRB/Training]
  classes:
    - Speed limit (20km/h)
    - Speed limit (30km/h)
    - Speed limit (50km/h)
    - Speed limit (60km/h)
    - Speed limit (70km/h)
    - Speed limit (80km/h)
    - End of speed limit (80km/h)
    - Speed limit (100km/h)
    - Speed limit (120km/h)
    - No passing
    - No passing for vehicles over 3.5 metric tons
    - Right-of-way at the next intersection
    - Priority road
    - Yield
    - Stop
    - No vehicles
    - Vehicles over 3.5 metric tons prohibited
    - No entry
    - General caution
    - Dangerous curve to the left
    - Dangerous curve to the right
    - Double curve
    - Bumpy road
    - Slippery road
    - Road narrows on the right
    - Road work
    - Traffic signals
    - Pedestrians
    - Children crossing
    - Bicycles crossing
    - Beware of ice/snow
    - Wild animals crossing
    - End of all speed and passing limits
    - Turn right ahead
    - Turn left ahead
    - Ahead only
    - Go straight or right
    - Go straight or left
    - Keep right
    - Keep left
    - Roundabout mandatory
    - End of no passing
    - End of no passing by vehicles over 3.5 metric tons
